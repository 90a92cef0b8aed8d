site_name: sbmjax
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - A first fit: index.md
  - Graphs: graphs.md
  - Models: models.md
  - Estimators: estimators.md
  - Reading uncertainty: uncertainty.md
  - What is guaranteed: guarantees.md
  - Graphons and motifs: graphon.md
  - Under JAX transformations: transformations.md
  - Large graphs: scale.md
  - Extending: extending.md
  - Coming from graph-tool: graph-tool.md
  - Architecture: architecture.md
  - Benchmarks: benchmarks.md
  - Every call: every-call.md
  - API reference: reference.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: false
            show_source: false
            show_root_heading: true
            heading_level: 2
            filters: ["!^_"]
            docstring_options:
              warn_missing_types: false
