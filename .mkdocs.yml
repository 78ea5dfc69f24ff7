# Build with `make docs`. It needs no network, and site/index.html opens from disk.
site_name: agrad
site_description: Autodiff for NumPy whose backward pass is awaited
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

nav:
  - index.md
  - Using it:
      - apps.md
      - notebooks.md
      - testing.md
      - training.md
      - transforms.md
      - scipy.md
      - distributed.md
      - pytorch.md
  - The engine:
      - concurrency.md
      - reentrancy.md
      - debugging.md
      - performance.md
      - architecture.md
  - Reference:
      - operations.md
      - reference.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options:
              warn_missing_types: false
