vfs = declare_dependency(dependencies: pack)
