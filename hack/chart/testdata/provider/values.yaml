hook: test
controller:
  settings:
    provisionMode: ""
