#include <backplane/nn/model.h>

#include "api/objects.hpp"
