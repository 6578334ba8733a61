fs = declare_dependency(
  dependencies: pack,
  link_with: static_library(
    'fs',
    files(
      'activity.cc',
      'attributes.cc',
      'contents.cc',
      'directory.cc',
      'file_reader.cc',
      'follower.cc',
      'names.cc',
      'open_files.cc',
      'outflow.cc',
      'policy_rules.cc',
      'read_ahead.cc',
      'rename.cc',
      'tree.cc',
      'vfs.cc',
      'xattrs.cc',
    ),
    dependencies: pack,
  ),
)
