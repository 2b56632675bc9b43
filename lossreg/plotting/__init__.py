"""Drawing arrays with matplotlib, which is imported on first use."""
