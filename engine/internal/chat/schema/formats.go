package schema

// Parts of formats.
const (
	hex      = `[0-9a-fA-F]`
	leapYear = `(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)`
	year     = `(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])`
	date     = `(?:` + year + `-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)|` + leapYear + `-02-29)`
	minute   = `(?:[01][0-9]|2[0-3]):[0-5][0-9]`
	clock    = minute + `:[0-5][0-9](?:\.[0-9]{1,9})?(?:Z|[+-]` + minute + `)`
	hours    = `T(?:[0-9]+H(?:[0-9]+M(?:[0-9]+S)?)?|[0-9]+M(?:[0-9]+S)?|[0-9]+S)`
	octet    = `(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])`
	group    = hex + `{1,4}`
	label    = `[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?`
	host     = label + `(?:\.` + label + `){0,5}` // so at most 253 characters
	word     = `[a-zA-Z0-9_%+'-]{1,20}`
	segment  = `(?:[a-zA-Z0-9._~!$&'()*+,;=:@-]|%` + hex + `{2})`
	query    = `(?:\?(?:` + segment + `|[/?])*)?(?:#(?:` + segment + `|[/?])*)?`
	uri      = `[a-zA-Z][a-zA-Z0-9+.-]*:(?://(?:` + host + `(?::[0-9]{1,5})?)?|` + segment + `+)(?:/` + segment + `*)*` + query
)

// formats has a pattern for each format of a string, or "" for one that any string has. A pattern may leave out rare
// forms, such as leap seconds, but admits nothing that a validator refuses. llguidance's own admit February 29 of any year.
var formats = map[string]string{
	"date": date, "time": clock, "date-time": date + "T" + clock,
	"duration": `P(?:(?:[0-9]+Y(?:[0-9]+M(?:[0-9]+D)?)?|[0-9]+M(?:[0-9]+D)?|[0-9]+D)(?:` + hours + `)?|` + hours + `|[0-9]+W)`,
	"hostname": host,
	"email":    word + `(?:\.` + word + `){0,2}@` + label + `(?:\.` + label + `){1,3}`,
	"ipv4":     octet + `(?:\.` + octet + `){3}`,
	"ipv6":     group + `(?::` + group + `){7}|(?:` + group + `(?::` + group + `){0,3})?::(?:` + group + `(?::` + group + `){0,2})?`,
	"uuid":     hex + `{8}(?:-` + hex + `{4}){3}-` + hex + `{12}`,
	"uuid4":    hex + `{8}-` + hex + `{4}-4` + hex + `{3}-[89abAB]` + hex + `{3}-` + hex + `{12}`,
	"uri":      uri,
	"binary":   "", "password": "", "path": "",
}

// respelled has the same patterns without looking ahead, which the compiler cannot do. zod gives this one to every address.
var respelled = map[string]string{
	`^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)` + zodMailbox: `^([A-Za-z0-9_'+-]+\.)*[A-Za-z0-9_'+-]*` + zodMailbox,
}

const zodMailbox = `[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$`
