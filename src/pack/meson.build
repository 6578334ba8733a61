pack = declare_dependency(dependencies: catalog)
