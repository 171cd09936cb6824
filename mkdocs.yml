site_name: cvkit
site_description: Cross-validation of regression models and of model selection
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

exclude_docs: |
  /site_links.py
  /tutorial/
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/site_links.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths:
            - .
            - plugins/cvkit-best-subsets
            - plugins/cvkit-glmm-pql
            - plugins/cvkit-mixed
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Guides:
      - guides/first.md
      - guides/criteria.md
      - guides/selection.md
      - guides/intervals.md
      - guides/classes.md
      - guides/mixed-models.md
      - guides/parallel.md
  - Reference:
      - models.md
      - from-r.md
      - methods.md
      - mixed-methods.md
      - speed.md
      - coverage.md
  - Plugins:
      - plugins/cvkit-best-subsets.md
      - plugins/cvkit-glmm-pql.md
      - plugins/cvkit-mixed.md
      - plugins/cvkit-multinomial.md
      - plugins/cvkit-sklearn.md
  - Extending:
      - plugin-tutorial.md
      - hooks.md
  - API:
      - api/core.md
      - api/plugins.md
      - api/authors.md
