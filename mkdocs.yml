site_name: torchgeosom
site_description: Self-organizing maps for PyTorch
site_dir: build/site
use_directory_urls: false # The site then also opens from a folder, with no server.
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/site/docstrings.py]
            docstring_options: { warnings: false } # One entry of `Args` may describe several arguments.
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 2
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Guide:
      - Tutorial: tutorial.md
      - What a geodesic map is: geodesics.md
      - Choosing a map: choosing.md
      - Pictures and pages: exploring.md
      - Clustering: clustering.md
      - Few labels: few-labels.md
      - Trajectories and paths: trajectories.md
      - Answers from a map: answers.md
      - Segmenting images: segmentation.md
      - Quantizing colours: quantizing.md
      - A tokenizer's codebook: layer.md
      - Watching a run: monitoring.md
      - Gallery: gallery.md
  - Reference:
      - All public names: api.md
      - SOM: som.md
      - Geodesic maps: geodesic-maps.md
      - Median maps, regions and CDbw: median-maps.md
      - Maps that learn their lattice: growing-maps.md
      - GTM, hierarchies and layouts: more-maps.md
      - Tables: tables.md
      - GPUs and several processes: gpus.md
      - Extending: extending.md
      - Moving from MiniSom: minisom.md
      - Architecture: architecture.md
  - API reference:
      - reference/maps.md
      - reference/methods-of-a-map.md
      - reference/functions.md
      - reference/layers.md
      - reference/analysis.md
      - reference/image.md
      - reference/metrics.md
      - reference/callbacks.md
      - reference/parts.md
      - reference/sklearn.md
  - Evidence:
      - Benchmarks: benchmarks.md
      - Results: results.md
      - Methods: methods.md
