/* The coordinator's orders to start and to stop attempts. An order that comes twice does no harm.
 */
#pragma once

#include "agent/state.h"

void orders_obey(struct agent *agent, const Wire__Orders *orders);
