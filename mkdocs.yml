site_name: numhlo
site_description: Compile and differentiate ordinary NumPy code with XLA
site_dir: build/manual
use_directory_urls: false  # so that the built pages also open from the disk

theme: readthedocs

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            filters: ["!^_", "^__call__$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - migrating.md
  - Compiling:
      - contract.md
      - python.md
      - containers.md
      - functions.md
      - indexing.md
      - linear-algebra.md
      - scipy.md
      - native.md
      - limits.md
      - cache.md
  - Arrays and devices:
      - arrays.md
      - devices.md
      - array-api.md
  - Derivatives and training:
      - derivatives.md
      - training.md
      - ops.md
      - random.md
  - Other tools:
      - export.md
      - interop.md
  - Speed and faults:
      - inspecting.md
      - debugging.md
      - profiling.md
      - performance.md
  - Reference:
      - api.md
  - For contributors:
      - architecture.md
      - passes.md
