version: "2"

run:
  build-tags: [webkit2_41, realmodels]

linters:
  default: standard
  enable: [errorlint, unconvert, unparam, usetesting]
  exclusions:
    presets: [std-error-handling]
    paths: [frontend/node_modules]

formatters:
  enable: [gofmt]
