/* Has the name and the version of release 0.1, and no commands. */

typedef int (*GetApi)(const char *name, void *function);

int RedisModule_OnLoad(void *context, void *argv, int argc) {
    void (*set_attributes)(void *, const char *, int, int);
    (*(GetApi *)context)("RedisModule_SetModuleAttribs", &set_attributes);
    set_attributes(context, "safestream", 100, 1);
    return 0;
}
