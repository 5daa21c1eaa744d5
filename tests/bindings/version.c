/* Makes a target mixed: the C compiler gets the target's flags too. */
#include <tagwire/tagwire.h>

const char* running_version(void) { return tw_version(); }
