scheme = declare_dependency(dependencies: [gf, crypto])
