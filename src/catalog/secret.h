/*
 * secret.h
 *		Passwords, keys and salts, which are kept out of the extension's tables.
 *
 * Any reader of WAL can decode a table. A user mapping is in a system catalog, which
 * none can, and yet it reaches a standby, a superuser's dump and pg_upgrade. So each
 * secret is the user mapping of a foreign server of its own, which has its name.
 * The servers are no members of the extension, or pg_dump would leave them out.
 */
#ifndef CDC_CATALOG_SECRET_H
#define CDC_CATALOG_SECRET_H

/* Replaces any secret of that name. A NULL value only removes it. */
extern void secret_store(const char *name, const char *value);

/* NULL if there is none. Works under a historic snapshot. */
extern char *secret_value(const char *name);

/* The same as an SQL expression, which goes by the snapshot of its statement. */
#define SECRET_VALUE_SQL(name) \
	"(SELECT substr(umoptions[1], length('secret=') + 1) FROM pg_foreign_server s" \
	" JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw JOIN pg_user_mapping ON umserver = s.oid" \
	" WHERE srvname = (" name ")::name AND fdwname = 'cdc' AND umuser = 0)"

/* Before the extension is dropped. */
extern void secrets_delete_all(void);

/* Stores a mask's salt, or with NULL a random one. Returns its name, for a stream or changelog. */
extern char *salt_store(const char *salt);
extern const char *salt_value(const char *name);

/* Deletes the salts that no stream or changelog names. */
extern void salts_sweep(void);

#endif
