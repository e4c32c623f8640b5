/* Another module, which runs commands for its callers.
 *
 * CALL.PLAIN command...      with no user, so no ACL applies
 * CALL.AS rules command...   as a user that only this module knows, where the server can do that */

#include <stddef.h>

static void *(*call)(void *, const char *, const char *, ...);
static int (*reply_with)(void *, void *);
static int (*reply_with_error)(void *, const char *);
static void (*free_reply)(void *);
static const char *(*text)(void *, size_t *);
static void *(*create_user)(const char *);
static int (*set_rules)(void *, void *, const char *, void **);
static void (*set_user)(void *, void *);
static int (*free_user)(void *);

static int pass_on(void *context, const char *flags, void **words, int count) {
    void *reply = call(context, text(words[0], NULL), flags, words + 1, (size_t)count - 1);
    if (!reply) return reply_with_error(context, "ERR the call failed");
    reply_with(context, reply);
    free_reply(reply);
    return 0;
}

static int call_plain(void *context, void **words, int count) {
    return pass_on(context, "v", words + 1, count - 1);
}

static int call_as(void *context, void **words, int count) {
    void *user = create_user("the-other-modules-user");
    set_rules(context, user, text(words[1], NULL), NULL);
    set_user(context, user);
    pass_on(context, "!CEv", words + 2, count - 2);
    set_user(context, NULL);
    return free_user(user);
}

int RedisModule_OnLoad(void *context) {
    /* A module context begins with the function that looks up all the others. */
    int (*find)(const char *, void *) = *(int (**)(const char *, void *))context;
    void (*describe)(void *, const char *, int, int);
    int (*create_command)(void *, const char *, int (*)(void *, void **, int), const char *, int, int, int);

    if (find("RedisModule_SetModuleAttribs", &describe) || find("RedisModule_CreateCommand", &create_command) ||
        find("RedisModule_Call", &call) || find("RedisModule_ReplyWithCallReply", &reply_with) ||
        find("RedisModule_ReplyWithError", &reply_with_error) || find("RedisModule_FreeCallReply", &free_reply) ||
        find("RedisModule_StringPtrLen", &text) || find("RedisModule_CreateModuleUser", &create_user) ||
        find("RedisModule_FreeModuleUser", &free_user))
        return 1;
    describe(context, "calling", 1, 1);
    if (!find("RedisModule_SetContextUser", &set_user) && !find("RedisModule_SetModuleUserACLString", &set_rules))
        create_command(context, "call.as", call_as, "write", 0, 0, 0);
    return create_command(context, "call.plain", call_plain, "write", 0, 0, 0);
}
