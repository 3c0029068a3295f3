site_name: jamp
site_description: Self-tuning signal recovery by message passing, in JAX

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections]

hooks: [docs/hooks.py]
watch: [README.md, jamp, notebooks]
exclude_docs: |
  /*.py
  __pycache__/

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/docstrings.py]
            filters: ["!^_", "^__call__$"]
            members_order: alphabetical
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - first-solve.md
      - choosing.md
      - limits.md
      - from-gampmatlab.md
      - from-deepinv.md
  - Guide:
      - solving.md
      - models.md
      - solvers.md
      - operators.md
      - extending.md
      - gradients.md
      - state-evolution.md
      - imaging.md
      - learning.md
      - learned-denoisers.md
      - diffusion.md
      - generative.md
      - bilinear.md
      - scale.md
      - architecture.md
      - glossary.md
  - Notebooks:
      - Overview: notebooks.md
      - notebooks/sar.md
      - notebooks/one_bit_array.md
      - notebooks/calibration.md
      - notebooks/mri.md
      - notebooks/eit.md
      - notebooks/phase_diagrams.md
      - notebooks/gradients.md
      - notebooks/unfolding.md
      - notebooks/noisy_data.md
      - notebooks/diffusion.md
      - notebooks/generative.md
      - notebooks/factorization.md
  - Records:
      - speed.md
      - measurements.md
      - Model card: model-card.md
      - data.md
  - API:
      - api/index.md
      - api/solve.md
      - api/solvers.md
      - api/evolution.md
      - api/bilinear.md
      - api/priors.md
      - api/likelihoods.md
      - api/denoisers.md
      - api/operators.md
      - api/ensembles.md
      - api/layers.md
      - api/learn.md
      - api/ambiguity.md
      - api/plot.md
      - api/testing.md
