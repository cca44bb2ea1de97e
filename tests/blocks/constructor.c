/* Calls the function whose address is in the environment, while `dlopen` holds the loader's lock. */
#include <stdlib.h>

__attribute__((constructor)) static void call_back(void) {
    ((void (*)(void))strtoul(getenv("CALL_BACK"), NULL, 10))();
}
