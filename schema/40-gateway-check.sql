
CREATE FUNCTION cdc.gateway_check(gateway text)
    RETURNS TABLE (item text, ok boolean, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_gateway_check';
COMMENT ON FUNCTION cdc.gateway_check IS 'connects to a gateway now, and reports what works and what is missing';
