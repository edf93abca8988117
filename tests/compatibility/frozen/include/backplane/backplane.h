/* The host API of the core, in C99. C++ hosts may prefer <backplane/backplane.hpp>. */
#ifndef BACKPLANE_BACKPLANE_H
#define BACKPLANE_BACKPLANE_H

#include <backplane/host/builder.h>
#include <backplane/host/device.h>
#include <backplane/host/handle.h>
#include <backplane/host/memory.h>
#include <backplane/host/plan.h>
#include <backplane/host/report.h>
#include <backplane/host/runtime.h>

#endif
