/* Where a rank's training began. The library includes this header. The journal stores the numbers.
 */
#pragma once

enum start { START_UNKNOWN, START_SCRATCH, START_CHECKPOINT, START_KEPT };
