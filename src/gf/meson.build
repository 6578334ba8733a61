isal = dependency('libisal', required: get_option('isal'))

# Jerasure has no pkg-config file, and its header looks for its siblings on the include path.
jerasure_siblings = []
foreach prefix : [get_option('prefix'), '/usr/local', '/usr']
  if import('fs').is_dir(prefix / 'include/jerasure')
    jerasure_siblings += ['-isystem', prefix / 'include/jerasure']
  endif
endforeach
jerasure = declare_dependency(
  compile_args: jerasure_siblings,
  dependencies: cpp.find_library('Jerasure'),
)

gf_sources = files('jerasure.cc', 'linear_code.cc', 'matrix.cc', 'transform.cc')
if isal.found()
  gf_sources += files('isal.cc')
endif

gf = declare_dependency(
  dependencies: base,
  link_with: static_library(
    'gf',
    gf_sources,
    cpp_args: '-DSTREWFS_HAS_ISAL=@0@'.format(isal.found()),
    dependencies: [base, isal, jerasure],
  ),
)
