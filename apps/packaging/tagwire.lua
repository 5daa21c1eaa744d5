-- A Wireshark dissector for Tagwire, which docs/protocol.md describes.
-- Frames are shown where they are in the clear: after `tagwire capture --decrypt`, or with security none.
local tagwire = Proto("tagwire", "Tagwire")

local packet_types = { "initiate", "respond", "confirm", "data", "reject", "detour" }
local rejections = {
  "unknown session", "wrong key", "version", "busy", "wrong security", "not allowed", "cookie", "wait",
}
local levels = { [0] = "reusable", "received", "visible", "persistent" }
local codes = {
  [0] = "ok", "no target", "access denied", "out of bounds", "overloaded", "revoked", "expired", "declined",
  "aborted", "not supported", "closed", "protocol error", "idle", "flush failed", "restart",
}
local frame_types = {
  [0x00] = "padding", "ping", "ack", "close", "progress",
}
for first, names in pairs({
  [0x10] = { "send", "write", "read", "finish", "atomic", "commit" },
  [0x18] = { "send_row", "write_row", "read_row" },
  [0x20] = { "data", "cancel", "done" },
  [0x30] = { "response", "result", "pull", "hold", "visible" },
  [0x38] = { "resume" },
  [0x80] = { "challenge", "answer", "report", "advice", "key_query", "key_proof", "addresses", "check", "echo" },
}) do
  for index, name in ipairs(names) do frame_types[first + index - 1] = name end
end

local f = {
  type = ProtoField.uint8("tagwire.type", "Type", base.DEC, packet_types),
  flags = ProtoField.uint8("tagwire.flags", "Flags", base.HEX),
  reason = ProtoField.uint8("tagwire.reason", "Reason", base.DEC, rejections),
  session = ProtoField.uint64("tagwire.session", "Session", base.HEX),
  number = ProtoField.uint64("tagwire.number", "Packet number"),
  path = ProtoField.uint8("tagwire.path", "Path", base.DEC, nil, 0xe0),
  encrypted = ProtoField.bytes("tagwire.encrypted", "Encrypted"),
  frame = ProtoField.uint8("tagwire.frame", "Frame", base.HEX, frame_types),
  frame_flags = ProtoField.uint8("tagwire.frame_flags", "Flags", base.HEX),
  level = ProtoField.uint8("tagwire.level", "Level", base.DEC, levels, 0x03),
  id = ProtoField.uint64("tagwire.id", "Request"),
  tag = ProtoField.uint64("tagwire.tag", "Tag or key", base.HEX),
  offset = ProtoField.uint64("tagwire.offset", "Offset"),
  length = ProtoField.uint64("tagwire.length", "Length"),
  immediate = ProtoField.uint64("tagwire.immediate", "Immediate", base.HEX),
  extra = ProtoField.uint64("tagwire.extra", "Extra", base.HEX),
  size = ProtoField.uint16("tagwire.size", "Payload size"),
  count = ProtoField.uint32("tagwire.count", "Count"),
  code = ProtoField.uint32("tagwire.code", "Code", base.DEC, codes),
  next_id = ProtoField.uint64("tagwire.next_id", "Next request"),
  credit = ProtoField.uint64("tagwire.credit", "Credit"),
  token = ProtoField.uint64("tagwire.token", "Token", base.HEX),
  version = ProtoField.uint32("tagwire.version", "Version"),
  address = ProtoField.ipv6("tagwire.address", "Address"),
  rate = ProtoField.uint64("tagwire.rate", "Bytes per second"),
  clock = ProtoField.uint64("tagwire.clock", "Clock in ns"),
  mean_rate = ProtoField.uint64("tagwire.mean_rate", "Mean bytes per second"),
  room = ProtoField.uint64("tagwire.room", "Room"),
  highest = ProtoField.uint64("tagwire.ack.highest", "Highest"),
  delay = ProtoField.uint32("tagwire.ack.delay", "Delay in ns"),
  marks = ProtoField.uint32("tagwire.ack.marks", "ECN marks"),
  ranges = ProtoField.bytes("tagwire.ack.ranges", "Ranges"),
  payload = ProtoField.bytes("tagwire.payload", "Payload"),
}
tagwire.fields = f

local sizes = { count = 4, code = 4, delay = 4, marks = 4, size = 2, version = 4 }
local layouts = {
  ack = { "highest", "delay", "marks" },
  close = { "code" },
  progress = { "next_id", "credit" },
  data = { "id", "offset" },
  cancel = { "id", "credit" },
  done = { "id", "count", "code" },
  response = { "id", "offset" },
  result = { "id", "count", "code" },
  pull = { "id", "length" },
  hold = { "id" },
  visible = { "id" },
  resume = { "next_id", "token" },
  challenge = { "token" },
  answer = { "token" },
  addresses = { "version" },
  check = { "token" },
  echo = { "token" },
  report = { "rate" },
  advice = { "clock", "mean_rate", "room" },
}

---@param flags integer
---@param first string the field before the tag
---@return string[]
local function head_layout(flags, first)
  local layout = { first, "tag" }
  for _, optional in ipairs({ { 0x04, "offset" }, { 0x08, "length" }, { 0x10, "immediate" }, { 0x80, "extra" } }) do
    if math.floor(flags / optional[1]) % 2 == 1 then table.insert(layout, optional[2]) end
  end
  return layout
end

---@param frame any
---@param at integer
---@param layout string[]
---@param item any
---@return integer|nil end, or nil if the frame is too short
---@return string summary
local function dissect_fields(frame, at, layout, item)
  local summary = ""
  for _, field in ipairs(layout) do
    local size = sizes[field] or 8
    if at + size > frame:len() then return nil, summary .. " (too short)" end
    item:add_le(f[field], frame(at, size))
    if field == "tag" then summary = summary .. " tag=0x" .. frame(at, size):le_uint64():tohex() end
    if field == "code" then summary = summary .. " " .. (codes[frame(at, size):le_uint()] or "failure") end
    at = at + size
  end
  return at, summary
end

---@param row any
---@param item any
---@return string summary
local function dissect_row(row, item)
  local at, count = dissect_fields(row, 4, { "id" }, item), 0
  while at and at < row:len() do
    local head = item:add(f.frame, row(at), row(0, 1):uint() - 8)
    local payload = dissect_fields(row, at, head_layout(row(1, 1):uint(), "size"), head)
    local size = payload and math.min(row(at, 2):le_uint(), row:len() - payload) or 0
    if size > 0 then head:add(f.payload, row(payload, size)) end
    at, count = payload and payload + size, count + 1
  end
  return at and " of " .. count or " (too short)"
end

---@param frame any a range of one whole frame
---@param tree any
---@return string summary
local function dissect_frame(frame, tree)
  local number, flags = frame(0, 1):uint(), frame(1, 1):uint()
  local name = frame_types[number] or "unknown"
  local is_head, is_row = number >= 0x10 and number <= 0x15, number >= 0x18 and number <= 0x1a
  local item = tree:add(f.frame, frame, number)
  item:add(f.frame_flags, frame(1, 1))
  if is_head or is_row or name == "response" then item:add(f.level, frame(1, 1)) end
  if is_row then return name .. dissect_row(frame, item) end
  local at, summary = dissect_fields(frame, 4, is_head and head_layout(flags, "id") or layouts[name] or {}, item)
  if at and at < frame:len() and (is_head or name == "data" or name == "response" or name == "ack") then
    item:add(name == "ack" and f.ranges or f.payload, frame(at))
  end
  while at and name == "addresses" and at + 16 <= frame:len() do
    item:add(f.address, frame(at, 16))
    at = at + 16
  end
  return name .. summary
end

---@param buffer any
---@param info any
---@param root any
---@return integer used
local function dissect(buffer, info, root)
  local size = buffer:len()
  local kind = size >= 16 and packet_types[buffer(0, 1):uint()]
  if not kind then return 0 end
  info.cols.protocol = "Tagwire"
  local tree = root:add(tagwire, buffer())
  tree:add(f.type, buffer(0, 1))
  tree:add(kind == "reject" and f.reason or f.flags, buffer(1, 1))
  tree:add_le(f.session, buffer(2, 6))
  tree:add_le(f.number, buffer(8, 8))
  if kind == "data" then tree:add(f.path, buffer(15, 1)) end
  local summaries = {}
  -- A tag that ends in 12 zero bytes is no cipher's.
  if kind == "data" and size >= 32 and buffer:raw(size - 12, 12) == string.rep("\0", 12) then
    local at = 16
    while at + 4 <= size - 16 do
      local length = math.min(4 + buffer(at + 2, 2):le_uint(), size - 16 - at)
      table.insert(summaries, dissect_frame(buffer(at, length), tree))
      at = at + length
    end
  elseif kind == "reject" then
    summaries = { rejections[buffer(1, 1):uint()] }
  elseif kind == "data" and size >= 52 and math.floor(buffer(1, 1):uint() / 0x08) % 2 == 1 then
    summaries = { "bulk " .. dissect_frame(buffer(16, 20), tree) }
    tree:add(f.encrypted, buffer(36))
  elseif size > 16 then
    tree:add(f.encrypted, buffer(16))
  end
  info.cols.info = kind .. " " .. tostring(buffer(8, 8):le_uint64()) .. " " .. table.concat(summaries, ", ")
  return size
end

tagwire.dissector = dissect
DissectorTable.get("udp.port"):add(14791, tagwire)

-- Endpoints take any port, so a header that looks right will do.
tagwire:register_heuristic("udp", function(buffer, info, root)
  if buffer:len() < 16 or buffer(14, 2):le_uint() % 0x2000 ~= 0 then return false end
  if buffer(2, 6):le_uint64() == UInt64(0) then return false end
  return buffer(1, 1):uint() % 128 < 16 and dissect(buffer, info, root) > 0
end)
