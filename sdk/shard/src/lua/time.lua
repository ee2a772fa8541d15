-- Redis's clock. It is a script with a key, so that it reaches that key's server, also behind a proxy.

return now_ms()
