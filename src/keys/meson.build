keys = declare_dependency(
  dependencies: [config, stripe],
  link_with: static_library(
    'keys',
    files('commit_signer.cc', 'keyring.cc', 'marker.cc'),
    dependencies: [config, stripe],
  ),
)
