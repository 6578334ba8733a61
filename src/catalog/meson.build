catalog = declare_dependency(dependencies: [config, store])
