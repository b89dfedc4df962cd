- insert:
    - id: task-supervisor
      name: stand-in-supervisor
