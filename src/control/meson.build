control = declare_dependency(dependencies: daemon)
