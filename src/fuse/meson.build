fuse = declare_dependency(dependencies: vfs)
