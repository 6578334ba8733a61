backends = declare_dependency(dependencies: crypto)
