daemon = declare_dependency(dependencies: maintenance)
