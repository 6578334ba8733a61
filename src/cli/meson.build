cli = declare_dependency(
  dependencies: config,
  link_with: static_library('cli', files('verbs.cc'), dependencies: config),
)
