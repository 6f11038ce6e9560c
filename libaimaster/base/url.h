/* Masks the secrets in URLs. */
#pragma once

#include <stddef.h>

/* Overwrites the passwords, tokens and signatures of all URLs in `bytes` with `*`. It also handles
 * a URL whose start or end is cut off. A second call changes nothing. */
void url_mask(char *bytes, size_t size);
