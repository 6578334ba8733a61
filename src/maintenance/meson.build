maintenance = declare_dependency(dependencies: [vfs, volume])
