pack = declare_dependency(
  dependencies: catalog,
  link_with: static_library('pack', files('packer.cc'), dependencies: catalog),
)
