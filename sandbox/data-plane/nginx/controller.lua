-- The behavior that ingress-nginx implements in Lua: HTTPS redirects, HSTS, forwarded headers, canaries, affinity and load balancing.
local balancer = require("ngx.balancer")

local controller = {}
local config

function controller.configure(new_config)
  config = new_config
end

local function is_enabled(setting)
  return config.settings[setting] == "true"
end

local function get_forwarded_header(name)
  return is_enabled("use-forwarded-headers") and ngx.var["http_x_forwarded_" .. name] or nil
end

local function strip_trailing_slash(uri)
  return (uri:gsub("/$", ""))
end

function controller.escape_uri(uri)
  return (uri:gsub("[^%w._~-]", function(character) return ("%%%02X"):format(character:byte()) end))
end

-- Replaces the cluster's DNS. Unless `hosts` has it, the name of an Ingress resolves to this nginx.
function controller.resolve_url(url)
  local scheme, host, port, rest = url:match("^(%a+)://([^/:?]+)(:?%d*)(.*)$")
  if config.served[host] and not config.hosts[host] then return scheme .. "://127.0.0.1:" .. config.ports[scheme] .. rest end
  return scheme .. "://" .. (config.hosts[(host:gsub("%.$", ""))] or host) .. port .. rest
end

function controller.build_host_redirect(host)
  local scheme = get_forwarded_header("proto") or ngx.var.scheme
  local port = get_forwarded_header("port") or ngx.var.pod_port
  return scheme .. "://" .. host .. ":" .. port .. strip_trailing_slash(ngx.var.request_uri)
end

local function get_backend(name)
  local backend = config.backends[name]
  return backend and #backend.endpoints > 0 and backend or nil
end

-- Returns the endpoint key and the backend key of the affinity cookie.
local function parse_affinity_cookie(backend)
  return (backend.cookie and ngx.var["cookie_" .. backend.cookie.name] or ""):match("^([^|]+)|?(.*)$")
end

local function has_affinity(backend)
  return select(2, parse_affinity_cookie(backend)) == ngx.md5(backend.name)
end

local ALWAYS_OR_NEVER = { always = true, never = false }

local function matches_canary_policy(policy)
  local header = policy.header and ngx.var["http_" .. policy.header:gsub("-", "_")]
  if header then
    if policy.header_value then
      if header == policy.header_value then return true end
    elseif policy.header_pattern then
      if ngx.re.find(header, policy.header_pattern) then return true end
    elseif ALWAYS_OR_NEVER[header] ~= nil then
      return ALWAYS_OR_NEVER[header]
    end
  end
  local cookie = policy.cookie and ngx.var["cookie_" .. policy.cookie]
  if cookie and ALWAYS_OR_NEVER[cookie] ~= nil then return ALWAYS_OR_NEVER[cookie] end
  return math.random(policy.weight_total) <= policy.weight
end

local function select_backend()
  if ngx.ctx.backend then return ngx.ctx.backend end
  local backend = get_backend(ngx.var.proxy_upstream_name)
  local canary = backend and backend.canary_name and get_backend(backend.canary_name)
  if canary and not has_affinity(backend) and (has_affinity(canary) or matches_canary_policy(canary.policy)) then
    ngx.var.proxy_alternative_upstream_name = canary.name
    backend = canary
  end
  ngx.ctx.backend = backend
  return backend
end

local function requires_https()
  local var = ngx.var
  if var.force_no_ssl_redirect == "true" or var.pass_access_scheme ~= "http" then return false end
  return var.force_ssl_redirect == "true" or (var.ssl_redirect == "true" and var.host_certificate ~= "")
end

function controller.rewrite()
  local var = ngx.var
  var.pass_access_scheme = get_forwarded_header("proto") or var.scheme
  var.pass_port = get_forwarded_header("port") or var.pod_port
  var.best_http_host = (get_forwarded_header("host") or var.http_host or var.host):match("^[^,]*")
  if requires_https() then
    local uri = var.preserve_trailing_slash == "true" and var.request_uri or strip_trailing_slash(var.request_uri)
    local port = var.use_port_in_redirects == "true" and ":443" or ""
    return ngx.redirect("https://" .. var.best_http_host:match("^[^:]*") .. port .. uri, tonumber(config.settings["http-redirect-code"]))
  end
  if not select_backend() then return ngx.exit(503) end
end

-- Every HTTPS response of a location gets the header, also for a host without a certificate.
function controller.filter_headers()
  if not is_enabled("hsts") or ngx.var.scheme ~= "https" then return end
  ngx.header["Strict-Transport-Security"] = "max-age=" .. config.settings["hsts-max-age"]
    .. (is_enabled("hsts-include-subdomains") and "; includeSubDomains" or "")
    .. (is_enabled("hsts-preload") and "; preload" or "")
end

local function set_affinity_cookie(backend, key)
  local cookie, path = backend.cookie, ngx.var.location_path
  local host = ngx.var.server_name == "_" and "_" or ngx.var.host
  if not (cookie.locations[host .. " " .. path] or cookie.locations[host:gsub("^[^.]+", "*") .. " " .. path]) then return end
  local parts = { cookie.name .. "=" .. key .. "|" .. ngx.md5(backend.name) }
  local function append(prefix, value)
    if value then table.insert(parts, prefix .. value) end
  end
  append("Expires=", cookie.expires and ngx.cookie_time(ngx.time() + tonumber(cookie.expires)))
  append("Max-Age=", cookie.max_age)
  append("Domain=", cookie.domain)
  append("Path=", cookie.path or path)
  append("Secure", (cookie.secure or ngx.var.scheme == "https") and "")
  append("HttpOnly", "")
  append("SameSite=", cookie.same_site)
  ngx.header["Set-Cookie"] = table.concat(parts, "; ")
end

local function find_endpoint(backend, key)
  return backend.endpoints[tonumber(ngx.md5(key):sub(1, 7), 16) % #backend.endpoints + 1]
end

local function select_endpoint(backend)
  if backend.cookie then
    local key = parse_affinity_cookie(backend)
    if not key then
      key = ngx.var.request_id
      set_affinity_cookie(backend, key)
    end
    return find_endpoint(backend, key)
  end
  if backend.hash_key then
    return find_endpoint(backend, (backend.hash_key:gsub("%${?([%w_]+)}?", function(name) return ngx.var[name] or "" end)))
  end
  backend.last_index = (backend.last_index or 0) % #backend.endpoints + 1
  return backend.endpoints[backend.last_index]
end

function controller.balance()
  local backend = select_backend()
  if not backend then return ngx.exit(500) end
  local endpoint = select_endpoint(backend)
  balancer.set_more_tries(1)
  assert(balancer.set_current_peer(endpoint.address, endpoint.port))
end

return controller
