volume = declare_dependency(dependencies: catalog)
