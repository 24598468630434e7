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
  *.py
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
  - Glossary: glossary.md
  - Worked analyses:
      - tutorial.md
      - textbook.md
      - ab-test.md
      - groups.md
      - repeated-measures.md
      - survival.md
      - time-and-space.md
      - missing-values.md
      - planning.md
      - many-fits.md
      - production.md
  - How to:
      - questions.md
      - families.md
      - priors.md
      - checking.md
      - large-data.md
      - coming-from.md
      - upgrading.md
  - Reference:
      - api/formulas.md
      - api/estimators.md
      - api/priors.md
      - api/comparing.md
      - reference.md
      - commands.md
      - model-file.md
      - limits.md
  - Explanation:
      - intervals.md
      - accuracy.md
      - speed.md
      - maths.md
      - architecture.md
