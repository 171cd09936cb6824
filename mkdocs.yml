site_name: cvkit
site_description: Cross-validation of regression models and of model selection
use_directory_urls: false

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

exclude_docs: |
  /site_links.py
  /api/render.py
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
  - toc:
      permalink: true
      toc_depth: 3

nav:
  - Overview: index.md
  - Guides:
      - guides/first.md
      - choosing.md
      - guides/criteria.md
      - guides/selection.md
      - guides/intervals.md
      - guides/validation-study.md
      - guides/time-series.md
      - guides/survival.md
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
      - plugins/cvkit-elastic-net.md
      - plugins/cvkit-glmm-pql.md
      - plugins/cvkit-mixed.md
      - plugins/cvkit-multinomial.md
      - plugins/cvkit-sklearn.md
      - plugins/cvkit-survival.md
  - Extending:
      - plugin-tutorial.md
      - plugin-resampling.md
      - plugin-matrix.md
      - hooks.md
      - seams.md
  - API:
      - api/core.md
      - api/plugins.md
      - api/authors.md
      - api/kit.md
