store = declare_dependency(dependencies: [scheme, backends])
