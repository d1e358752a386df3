/*
 * gateway.h
 *		SQL functions for gateways.
 */
#ifndef CDC_API_GATEWAY_H
#define CDC_API_GATEWAY_H

#include "catalog/gateway.h"

/* A copy with its secrets masked. */
extern Gateway *gateway_as_shown(const Gateway *gateway);

#endif
