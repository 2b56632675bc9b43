site_name: lossreg
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_", "!^on_grid$"]
            heading_level: 2
            inherited_members: [__init__]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
nav:
  - Start:
      - index.md
      - problems.md
      - tables.md
      - curves.md
      - conversions.md
  - Use:
      - terms.md
      - families.md
      - structured.md
      - own-terms.md
      - data.md
      - solvers.md
      - paths.md
      - certificates.md
      - choosing.md
      - subsets.md
      - reporting.md
      - saving.md
      - sql.md
      - plots.md
      - estimators.md
      - cvxpy.md
      - large-data.md
  - Look up:
      - api.md
      - limits.md
      - performance.md
  - Inside:
      - homotopy.md
      - descent.md
      - multipliers.md
      - architecture.md
