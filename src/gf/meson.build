gf = declare_dependency(dependencies: base)
