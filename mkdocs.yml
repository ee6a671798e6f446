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
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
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
  - install.md
  - tutorial.md
  - Guide:
      - choosing.md
      - layout.md
      - tables.md
      - operations.md
      - select.md
      - sort.md
      - series.md
      - records.md
      - nested.md
      - rows.md
      - sequences.md
      - transforms.md
      - capacities.md
      - data.md
      - batches.md
      - devices.md
      - saving.md
      - gpu.md
      - migrating.md
  - sharp-edges.md
  - recipes.md
  - gallery.md
  - performance.md
  - benchmarks.md
  - contract.md
  - reference.md
  - architecture.md
