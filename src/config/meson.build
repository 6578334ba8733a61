config = declare_dependency(dependencies: [scheme, backends])
