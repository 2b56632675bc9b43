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
      - conversions.md
  - Bring your data:
      - data.md
      - tables.md
      - curves.md
      - large-data.md
  - Write a model:
      - terms.md
      - families.md
      - structured.md
      - subsets.md
      - own-terms.md
  - Solve it:
      - solvers.md
      - paths.md
      - certificates.md
      - cvxpy.md
  - Choose and report:
      - choosing.md
      - reporting.md
      - intervals.md
      - plots.md
  - Hand it on:
      - saving.md
      - sql.md
      - estimators.md
  - Look up:
      - api.md
      - limits.md
      - performance.md
  - Change lossreg:
      - architecture.md
      - homotopy.md
      - descent.md
      - multipliers.md
      - proximal.md
