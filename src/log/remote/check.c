/*
 * check.c
 *		Trying out a gateway to another PostgreSQL server.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "log/implementations.h"
#include "log/peer.h"

static List *
add_finding(List *findings, const char *item, bool ok, const char *detail)
{
	GatewayFinding *finding = palloc(sizeof(GatewayFinding));

	*finding = (GatewayFinding){item, ok, pstrdup(detail)};
	return lappend(findings, finding);
}

List *
remote_check(const Gateway *gateway, const List *streams)
{
	MemoryContext connection =
		AllocSetContextCreate(CurrentMemoryContext, "cdc remote check", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(connection);
	Peer *peer = remote_peer_create(gateway);
	Message *request;
	Message *reply;
	Waiter waiter = {0};
	LogStatus status;
	List *findings;
	ListCell *cell;

	MemoryContextSwitchTo(caller);
	request = message_create(VERB_HELLO);
	foreach (cell, streams)
		(void) message_add_item(request, ((const Stream *) lfirst(cell))->name);
	while ((status = peer->call(peer, request, &waiter, &reply)) == LOG_PENDING)
		waiter_sleep(&waiter, PG_WAIT_EXTENSION);

	findings =
		add_finding(NIL, "connection", status == LOG_OK,
					status == LOG_OK ? psprintf("connected as %s", reply->label) : peer->error);
	foreach (cell, status == LOG_OK ? reply->items : NIL)
	{
		const MessageItem *item = lfirst(cell);

		findings = add_finding(findings, psprintf("stream %s", item->name), item->status == LOG_OK,
							   item->error);
	}
	MemoryContextDelete(connection);
	return findings;
}
