-- Claims a name for a kind, and says where its log ends.

begin()
renew()
opened()
return position()
