# Build with `make docs`. It needs no network, and site/index.html opens from disk. To search it,
# serve it: `python -m http.server --bind 127.0.0.1 --directory site`.
site_name: agrad
site_description: Autodiff for NumPy whose backward pass is awaited
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Guides:
      - apps.md
      - training.md
      - transforms.md
      - scipy.md
      - reentrancy.md
      - notebooks.md
      - testing.md
      - debugging.md
      - typing.md
      - distributed.md
      - pytorch.md
  - Explanation:
      - concurrency.md
      - architecture.md
      - performance.md
  - Reference:
      - operations.md
      - reference.md
      - glossary.md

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

hooks: [docs/search_names.py]

plugins:
  - search:
      separator: '[\s\-,:=\[\]()"/]+'  # not at dots, so that `ag.grad` is one word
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
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options:
              warn_missing_types: false
