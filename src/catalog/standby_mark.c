/*
 * standby_mark.c
 *		Telling a promoted standby from a backup that was recovered.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "storage/fd.h"

#include "catalog/instance.h"
#include "catalog/standby_mark.h"

#define MARK_FILE "pg_logical/cdc_standby"

bool
is_streaming_standby(void)
{
	return RecoveryInProgress() && access(STANDBY_SIGNAL_FILE, F_OK) == 0 && PrimaryConnInfo &&
		   *PrimaryConnInfo && recoveryTarget == RECOVERY_TARGET_UNSET;
}

/* A backup of a standby has the file too, but another label. */
bool
was_promoted(void)
{
	int descriptor = OpenTransientFile(MARK_FILE, O_RDONLY | PG_BINARY);
	uint32 backup;
	bool is_ours;

	if (descriptor < 0)
		return false;
	is_ours =
		read(descriptor, &backup, sizeof(backup)) == sizeof(backup) && backup == recovered_backup();
	CloseTransientFile(descriptor);
	return is_ours;
}

static void
write_mark(void)
{
	int descriptor = OpenTransientFile(MARK_FILE, O_WRONLY | O_CREAT | PG_BINARY);
	uint32 backup = recovered_backup();

	if (descriptor < 0 || write(descriptor, &backup, sizeof(backup)) != sizeof(backup) ||
		pg_fsync(descriptor) != 0)
		ereport(LOG, errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", MARK_FILE));
	if (descriptor >= 0)
		CloseTransientFile(descriptor);
	(void) fsync_fname_ext("pg_logical", true, false, LOG);
}

void
standby_mark_renew(void)
{
	if (is_streaming_standby() && !was_promoted())
		write_mark();
	else if (access(RECOVERY_SIGNAL_FILE, F_OK) == 0 || recoveryTarget != RECOVERY_TARGET_UNSET)
		(void) unlink(MARK_FILE);
}
