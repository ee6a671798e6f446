site_name: ragged
site_description: Rows of unequal length for JAX.
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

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
            filters: ["!^_"]
            extensions: [tools/reference.py]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - layout.md
  - operations.md
  - records.md
  - nested.md
  - tables.md
  - series.md
  - transforms.md
  - capacities.md
  - rows.md
  - sequences.md
  - select.md
  - sort.md
  - data.md
  - gpu.md
  - contract.md
  - surprises.md
  - migrating.md
  - reference.md
  - performance.md
  - architecture.md
