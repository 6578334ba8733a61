#pragma once

// The one place that picks libfuse's API: 3.12 is the first that sets the number of threads.
#define FUSE_USE_VERSION 312
#include <fuse_lowlevel.h>
