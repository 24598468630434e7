site_name: credo
site_description: Bayesian regression without the sampler
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: readthedocs
  highlightjs: false # the site loads nothing from the network
  navigation_depth: 2
extra_css: [site.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/hooks.py:ProseReturns]
            heading_level: 2
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Home: index.md
  - Tutorial:
      - tutorial.md
  - How-to:
      - questions.md
      - families.md
      - groups.md
      - time-and-space.md
      - priors.md
      - checking.md
      - intervals.md
      - large-data.md
      - production.md
      - textbook.md
      - coming-from.md
      - upgrading.md
  - Reference:
      - api/formulas.md
      - api/estimators.md
      - api/priors.md
      - api/comparing.md
      - reference.md
      - model-file.md
      - limits.md
  - Explanation:
      - accuracy.md
      - speed.md
      - maths.md
      - architecture.md
