// All of Kiln: the language, and the host API that compiles and launches it.
#pragma once

#include "kiln/attention.h"
#include "kiln/error.h"
#include "kiln/im2col.h"
#include "kiln/kernel.h"
#include "kiln/language.h"
#include "kiln/roles.h"
#include "kiln/simulator.h"
#include "kiln/stock.h"
